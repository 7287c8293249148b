<!--
  The 821 g production Microduck in primitives. Tree, inertials, joints and sites: Pollen Robotics, microduck_rl (Apache-2.0).
  The servos are added when the model is loaded (model.py).
  The jaw is fused with the head unless the model builder gives it the mouth joint.

  Contact bits: 1 a tread on the floor; 2 leg against leg; 4 the rest of the body against itself and
  the legs; 8 the rest of the body on the floor. Tasks that stay upright drop bits 4 and 8.
-->
<mujoco model="microduck">
  <compiler angle="radian" fusestatic="true"/>
  <visual>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.35 0.35 0.35" specular="0 0 0"/>
  </visual>
  <default>
    <geom type="box"/>
    <site group="3"/>
    <default class="visual"><geom contype="0" conaffinity="0"/></default>
    <default class="shell"><geom contype="12" conaffinity="12"/></default>
    <default class="shin"><geom contype="14" conaffinity="14"/></default>
    <default class="holder"><geom contype="2" conaffinity="2"/></default>
    <default class="sole"><geom type="mesh" mesh="tread_100" contype="1" conaffinity="1" priority="1" group="3"/></default>
    <!-- The sole's side, which touches the floor only when the foot is tilted far. -->
    <default class="sole_side"><geom type="mesh" mesh="tread_110" contype="0" conaffinity="8" group="3"/></default>
    <default class="rim"><geom type="capsule" size="0.008" contype="6" conaffinity="6" group="3"/></default>
  </default>
  <asset>
    <!--
      The real tread is an oval flat of 40 x 29 mm that rounds out to 48 x 36 mm at 2 mm up. It rolls and
      twists on its rim as no box or capsule does, so it is a superellipsoid, in several sizes to vary.
    -->
    <mesh name="tread_80" builtin="supersphere" params="16 0.55 0.28" scale="0.01912 0.01392 0.004"/>
    <mesh name="tread_90" builtin="supersphere" params="16 0.55 0.28" scale="0.02151 0.01566 0.004"/>
    <mesh name="tread_100" builtin="supersphere" params="16 0.55 0.28" scale="0.0239 0.0174 0.004"/>
    <mesh name="tread_110" builtin="supersphere" params="16 0.55 0.28" scale="0.02629 0.01914 0.004"/>
    <mesh name="tread_120" builtin="supersphere" params="16 0.55 0.28" scale="0.02868 0.02088 0.004"/>
    <texture type="skybox" builtin="gradient" rgb1="0.62 0.78 0.92" rgb2="0.96 0.97 0.98" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.42 0.55 0.62" rgb2="0.5 0.63 0.69" width="128" height="128"/>
    <material name="floor" texture="tiles" texuniform="true" texrepeat="10 10"/>
    <material name="shell" rgba="0.85 0.85 0.84 1"/>
    <material name="orange" rgba="1 0.4 0.12 1"/>
    <material name="yellow" rgba="0.96 0.69 0.14 1"/>
    <material name="bracket" rgba="0.67 0.64 0.6 1"/>
    <material name="servo" rgba="0.29 0.29 0.29 1"/>
    <material name="dark" rgba="0.13 0.15 0.13 1"/>
  </asset>
  <worldbody>
    <light type="directional" dir="-0.3 -0.2 -1" diffuse="0.4 0.4 0.4" castshadow="false"/>
    <geom name="floor" type="plane" size="0 0 0.1" contype="9" conaffinity="9" material="floor"/>
    <body name="trunk_base" pos="0 0 0.12" quat="1 0 0 0">
      <freejoint name="trunk_base_freejoint"/>
      <inertial mass="0.220155" pos="-0.0199039 -1.88e-05 0.0035349" fullinertia="0.000151422 0.000174952 0.000136139 -1.23771e-07 -2.92117e-05 7.25651e-08"/>
      <site name="imu" pos="-0.0297971 0.017552 0.031"/>
      <geom class="holder" size="0.006 0.0225 0.0364" pos="-0.0239 0 -0.0066" material="bracket"/>
      <geom class="shell" size="0.0096 0.0186 0.0353" pos="-0.0343 0 -0.0076" quat="0.99996 0 0.0085 0" material="servo"/>
      <geom class="visual" size="0.017 0.01 0.013" pos="-0.0015 0.0175 0.0115" material="servo"/>
      <geom class="visual" size="0.017 0.01 0.013" pos="-0.0015 -0.0175 0.0115" material="servo"/>
      <geom class="visual" size="0.04045 0.0318 0.02085" pos="-0.00595 0 0.02107" material="shell"/>
      <body name="yaw2roll" pos="0.0071439 0.0175 -0.005" quat="0 -0.707107 -0.707107 0">
        <joint name="left_hip_yaw" range="-0.4363323 0.5235988"/>
        <inertial mass="0.028088" pos="3.2e-06 0.0019437 0.01693" fullinertia="5.10129e-06 4.16319e-06 3.08942e-06 1.17805e-09 -1.63309e-09 5.05549e-08"/>
        <geom class="visual" size="0.0115 0.0129 0.01025" pos="0 -0.0016 0.00725" material="dark"/>
        <geom class="visual" size="0.01 0.013 0.017" pos="0 0 0.02" material="servo"/>
        <geom class="visual" size="0.0115 0.0015 0.02" pos="0 0.011 0.017" material="dark"/>
        <body name="hip_l" pos="0 0.0166 0.0125" quat="0.707107 -0.707107 0 0">
          <joint name="left_hip_roll" range="-0.3839724 0.3839724"/>
          <inertial mass="0.005234" pos="0.0113488 1.1e-06 -0.0053626" fullinertia="5.83681e-07 9.62065e-07 6.17974e-07 -5.80002e-11 3.24453e-07 4e-11"/>
          <geom class="shell" size="0.0114 0.0065 0.0024" pos="0.0038 0 0.0026" quat="0.99795 0 -0.06396 0" material="bracket"/>
          <geom class="shell" size="0.0019 0.0078 0.0135" pos="0.0191 0 -0.0121" quat="0.99922 0 -0.03949 0" material="bracket"/>
          <body name="upper_leg_left" pos="0.025 0 -0.0185" quat="0.5 -0.5 0.5 -0.5">
            <joint name="left_hip_pitch" range="-1.5707963 1.5707963"/>
            <inertial mass="0.065082" pos="0.0064117 0.0221708 0.012135" fullinertia="2.3148e-05 1.43578e-05 2.60967e-05 -5.92259e-06 7.79075e-07 -6.49375e-07"/>
            <geom class="visual" size="0.01285 0.0305 0.014" pos="-0.00065 0.0183 0.014" material="shell"/>
            <geom class="visual" size="0.011 0.013 0.014" pos="0.0232 0.0358 0.014" material="shell"/>
            <geom class="visual" size="0.017 0.01 0.013" pos="0.0145 0.03578 0.0125" material="servo"/>
            <geom class="visual" size="0.01 0.017 0.013" pos="0 0.0075 0.0125" material="servo"/>
            <body name="leg" pos="0.022 0.0357771 -0.004" quat="0 0.707107 0.707107 0">
              <joint name="left_knee" range="-1.5707963 1.5707963"/>
              <inertial mass="0.02425" pos="-0.0003002 0.0306362 -0.0091103" fullinertia="6.3746e-06 2.50131e-06 5.36935e-06 1.74826e-08 1.48472e-08 1.07144e-06"/>
              <geom class="shin" size="0.0078 0.027 0.0026" pos="0 0.019 0.0019" material="bracket"/>
              <geom class="visual" size="0.01 0.017 0.013" pos="0 0.0345 -0.0115" material="servo"/>
              <body name="ankle_left" pos="0 0.042 -0.0265" quat="0 1 0 0">
                <joint name="left_ankle" range="-1.5707963 1.5707963"/>
                <inertial mass="0.029302" pos="-0.005673 -0.0134307 -0.0156558" fullinertia="6.75292e-06 1.16148e-05 8.25579e-06 -3.76958e-07 9.06291e-08 1.00381e-07"/>
                <site name="left_foot" pos="0 -0.0238146 -0.0140852" quat="0 0 0.707107 0.707107"/>
                <geom class="rim" fromto="0.012016 -0.015912 -0.026643 -0.025984 -0.015912 -0.026643"/>
                <geom class="rim" fromto="0.012016 -0.013819 -0.002734 -0.025984 -0.013819 -0.002734"/>
                <geom name="left_sole" class="sole" pos="-0.006984 -0.019846 -0.014253" quat="0 0 -0.737289 -0.675578"/>
                <geom class="sole_side" pos="-0.006984 -0.015861 -0.014602" quat="0 0 -0.737289 -0.675578"/>
                <geom class="visual" size="0.022 0.0168 0.004" pos="-0.007 -0.0199 -0.01471" quat="0 0 -0.73728 -0.67559" material="yellow"/>
                <geom class="visual" size="0.026 0.002 0.0193" pos="-0.0068 -0.01468 -0.015" quat="0.99905 -0.04362 0 0" material="yellow"/>
                <geom class="visual" size="0.027 0.00335 0.02005" pos="-0.007 -0.00943 -0.01455" material="orange"/>
                <geom class="visual" size="0.01825 0.00765 0.01975" pos="-0.00355 0.00157 -0.01455" material="orange"/>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="neck" pos="0.0271439 0.0145 0.0325" quat="0 0 0.707107 -0.707107">
        <joint name="neck_pitch" range="-1.5707963 1.0471976"/>
        <inertial mass="0.048732" pos="0.0007283 -0.0236875 0.0154416" fullinertia="2.03047e-05 4.9646e-06 1.90747e-05 3.74439e-08 -2.3074e-07 7.62014e-08"/>
        <geom class="visual" size="0.01 0.0055 0.001" pos="0 -0.025 0.027" material="bracket"/>
        <geom class="visual" size="0.01 0.017 0.013" pos="0 -0.0075 0.0145" material="servo"/>
        <geom class="visual" size="0.01 0.017 0.013" pos="0 -0.0425 0.0145" material="servo"/>
        <geom class="visual" size="0.01 0.0055 0.001" pos="0 -0.025 0.002" material="bracket"/>
        <body name="neck_pitch" pos="-7.5e-06 -0.0500229 0" quat="0 1 0 0">
          <joint name="head_pitch" range="-1.5707963 1.5707963"/>
          <inertial mass="0.006309" pos="0 0.0073175 -0.0147481" fullinertia="1.47561e-06 1.21399e-06 5.5862e-07 0 0 -9.49604e-09"/>
          <geom class="visual" size="0.009 0.01385 0.0175" pos="0 0.00484 -0.0145" material="servo"/>
          <body name="yaw_roll_motion" pos="0 0.0187971 -0.0146" quat="0 0 -0.707107 -0.707107">
            <joint name="head_yaw" range="-2.9670597 2.9670597"/>
            <inertial mass="0.032476" pos="-0.0004373 -0.0061497 0.0140397" fullinertia="5.52286e-06 4.52068e-06 4.97382e-06 6.92858e-08 3.99738e-08 3.05719e-07"/>
            <geom class="visual" size="0.01795 0.017 0.01125" pos="5e-05 -0.0075 0.01675" material="dark"/>
            <body name="head" pos="-0.0179914 0 0.014496" quat="0.707107 0 -0.707107 0">
              <joint name="head_roll" range="-0.4363323 0.4363323"/>
              <inertial mass="0.193322" pos="0.0091599 0.0001871 -0.0292787" fullinertia="0.000299723 0.000241568 0.000128448 -2.89553e-07 2.37669e-05 2.61862e-06"/>
              <site name="mouth_tip" pos="-0.0081935 0 -0.0777431" quat="0.704015 0 0.710185 0"/>
              <geom class="shell" size="0.0086 0.0193 0.0376" pos="0.0293 0 -0.0463" quat="0.9992 0 -0.03999 0" material="shell"/>
              <geom class="shell" size="0.006 0.0364 0.0398" pos="0.0172 0 -0.0424" quat="0.99664 0 -0.08191 0" material="shell"/>
              <geom class="shell" size="0.0062 0.0159 0.0242" pos="-0.0048 0 0.0129" quat="0.99635 0 -0.0854 0" material="orange"/>
              <geom class="shell" type="capsule" size="0.0239" fromto="0.0064 0.0185 -0.0379 0.0064 0.0088 0.0103" material="shell"/>
              <geom class="shell" type="capsule" size="0.0239" fromto="0.0064 -0.0185 -0.0379 0.0064 -0.0088 0.0103" material="shell"/>
              <geom class="shell" type="capsule" size="0.0047" fromto="-0.0053 0.0418 -0.0742 -0.0115 0.0303 0.0203" material="orange"/>
              <geom class="shell" type="capsule" size="0.0047" fromto="-0.0053 -0.0418 -0.0742 -0.0115 -0.0303 0.0203" material="orange"/>
              <geom class="shell" type="capsule" size="0.0066" fromto="0.0064 0.0392 -0.0158 0.0064 -0.0392 -0.0158" material="orange"/>
              <geom class="visual" size="0.009 0.036 0.035" pos="0.003 0 -0.0445" material="shell"/>
              <geom class="visual" type="cylinder" size="0.015 0.005" pos="0.0155 -9e-05 -0.0798" quat="0 0.70711 0.70711 0" material="yellow"/>
              <geom class="visual" type="cylinder" size="0.0085 0.005" pos="0.0155 -9e-05 -0.0803" quat="0 0.70711 0.70711 0" material="dark"/>
              <body name="jaw" pos="0.0032 0 -0.0179914">
                <inertial mass="0.015752" pos="-0.0140057 0.0014332 -0.0351299" fullinertia="2.13179e-05 6.43306e-06 1.62373e-05 -3.11135e-07 -1.32773e-06 -7.95682e-07"/>
                <geom class="shell" size="0.0035 0.0423 0.028" pos="-0.0153 0 -0.0286" quat="0.99988 0 0.0155 0" material="orange"/>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="bearing_roll" pos="0.0071439 -0.0175 -0.005" quat="0 0.707107 0.707107 0">
        <joint name="right_hip_yaw" range="-0.5235988 0.4363323"/>
        <inertial mass="0.028088" pos="-5.74e-05 0.0019437 0.01693" fullinertia="5.10129e-06 4.18548e-06 3.11171e-06 -1.14101e-08 6.1439e-09 5.05552e-08"/>
        <geom class="visual" size="0.0115 0.0129 0.01025" pos="0 -0.0016 0.00725" material="dark"/>
        <geom class="visual" size="0.01 0.013 0.017" pos="0 0 0.02" material="servo"/>
        <geom class="visual" size="0.0115 0.0015 0.02" pos="0 0.011 0.017" material="dark"/>
        <body name="hip_l_2" pos="0 0.0166 0.0125" quat="0 0 0.707107 0.707107">
          <joint name="right_hip_roll" range="-0.3839724 0.3839724"/>
          <inertial mass="0.005234" pos="0.0113488 1.1e-06 -0.0053626" fullinertia="5.83681e-07 9.62065e-07 6.17974e-07 -5.78421e-11 3.24453e-07 3.98532e-11"/>
          <geom class="shell" size="0.0114 0.0065 0.0024" pos="0.0038 0 0.0026" quat="0.99795 0 -0.06396 0" material="bracket"/>
          <geom class="shell" size="0.0019 0.0078 0.0135" pos="0.0191 0 -0.0121" quat="0.99922 0 -0.03949 0" material="bracket"/>
          <body name="upper_leg_right" pos="0.025 0 -0.0185" quat="0.5 -0.5 0.5 -0.5">
            <joint name="right_hip_pitch" range="-1.5707963 1.5707963"/>
            <inertial mass="0.065082" pos="-0.0064513 0.0221723 0.0121348" fullinertia="2.31498e-05 1.42872e-05 2.60281e-05 5.94148e-06 -7.5558e-07 -6.499e-07"/>
            <geom class="visual" size="0.017 0.01 0.013" pos="-0.0145 0.03578 0.0125" material="servo"/>
            <geom class="visual" size="0.01285 0.0305 0.014" pos="0.00065 0.0183 0.014" material="shell"/>
            <geom class="visual" size="0.011 0.013 0.014" pos="-0.0232 0.0358 0.014" material="shell"/>
            <geom class="visual" size="0.01 0.017 0.013" pos="0 0.0075 0.0125" material="servo"/>
            <body name="leg_2" pos="-0.022 0.0357771 -0.004" quat="0 1 0 0">
              <joint name="right_knee" range="-1.5707963 1.5707963"/>
              <inertial mass="0.02425" pos="-0.0306357 0.0003529 -0.0091103" fullinertia="2.5209e-06 6.37535e-06 5.38979e-06 2.04532e-08 -1.07155e-06 -1.75457e-08"/>
              <geom class="shin" size="0.027 0.0078 0.0026" pos="-0.019 0 0.0019" material="bracket"/>
              <geom class="visual" size="0.017 0.01 0.013" pos="-0.0345 0 -0.0115" material="servo"/>
              <body name="ankle_right" pos="-0.042 0 -0.0265" quat="0 -0.707107 -0.707107 0">
                <joint name="right_ankle" range="-1.5707963 1.5707963"/>
                <inertial mass="0.029302" pos="0.0056711 -0.01343 -0.0156543" fullinertia="6.75335e-06 1.16155e-05 8.2561e-06 3.77216e-07 -9.03102e-08 1.00611e-07"/>
                <site name="right_foot" pos="0 -0.0238146 -0.0140852" quat="0.707107 -0.707107 0 0"/>
                <geom class="rim" fromto="-0.012016 -0.015912 -0.026643 0.025984 -0.015912 -0.026643"/>
                <geom class="rim" fromto="-0.012016 -0.013819 -0.002734 0.025984 -0.013819 -0.002734"/>
                <geom name="right_sole" class="sole" pos="0.006984 -0.019846 -0.014253" quat="0.675578 -0.737289 0 0"/>
                <geom class="sole_side" pos="0.006984 -0.015861 -0.014602" quat="0.675578 -0.737289 0 0"/>
                <geom class="visual" size="0.022 0.0168 0.004" pos="0.007 -0.0199 -0.01471" quat="0.67559 -0.73728 0 0" material="yellow"/>
                <geom class="visual" size="0.026 0.002 0.0193" pos="0.0068 -0.01468 -0.015" quat="0.99905 -0.04362 0 0" material="yellow"/>
                <geom class="visual" size="0.01825 0.00765 0.01975" pos="0.00355 0.00157 -0.01455" material="orange"/>
                <geom class="visual" size="0.027 0.00335 0.02005" pos="0.007 -0.00943 -0.01455" material="orange"/>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
